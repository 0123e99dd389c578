-- recall: the start of the incident that a receiver may believe to be open. Senders remember it too, and put it back
-- if Redis was emptied, so that the incident is still resolved.
-- KEYS     1 state, 2 the receiver's hash
-- ARGV     1 the start that the sender remembers, or ""
if ARGV[1] ~= '' and redis.call('HEXISTS', KEYS[2], 'claim') == 0 then
  ignore_full()
  redis.call('HSET', KEYS[2], 'told', ARGV[1], 'epoch', 'lost', 'claim', 0)
end
return redis.call('HGET', KEYS[2], 'told')
