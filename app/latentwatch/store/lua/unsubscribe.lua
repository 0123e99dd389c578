-- unsubscribe: let a receiver's place in the outbox of a removed monitor expire. Were it deleted at once, another
-- sender would think that Redis had been emptied.
-- KEYS     1 state, 2 the receiver's hash
-- Returns  1 done; 0 the monitor is back, or the receiver is still owed a resolution, and nothing changed
local told, lost = unpack(redis.call('HMGET', KEYS[2], 'told', 'lost'))
if told or lost or redis.call('HEXISTS', KEYS[1], 'epoch') == 1 then return 0 end
redis.call('EXPIRE', KEYS[2], 3600)
return 1
