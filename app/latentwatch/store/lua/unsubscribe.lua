-- unsubscribe: forget a receiver's place in the outbox of a monitor that was removed.
-- KEYS     1 state, 2 the receiver's hash
-- Returns  1 forgotten; 0 the monitor is back, or the receiver is still owed a resolution, and nothing changed
local told, lost = unpack(redis.call('HMGET', KEYS[2], 'told', 'lost'))
if told or lost or redis.call('HEXISTS', KEYS[1], 'epoch') == 1 then return 0 end
redis.call('DEL', KEYS[2])
return 1
