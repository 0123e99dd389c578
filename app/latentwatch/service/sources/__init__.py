"""Read rows and labels from Kafka. `source.py` has the loop, and docs/integrations/kafka.md describes the behaviour.

Only `settings.py` may be imported without the extra `kafka`.
"""
