-- remove: delete a monitor's keys. Its receivers see that the epoch is gone, and resolve an open incident.
-- KEYS     1 state, and all the others
-- Returns  1 if it was being served
local served = redis.call('HEXISTS', KEYS[1], 'reference')
redis.call('UNLINK', unpack(KEYS))
return served
