-- probe: a write that Redis refuses when it is full or read-only.
-- KEYS     1 a key that soon expires
-- Returns  the time in ms
redis.call('SET', KEYS[1], 1, 'NX', 'PX', 60000)
return now_ms()
