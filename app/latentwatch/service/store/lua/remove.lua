-- Delete all the keys of a monitor. Its receivers see that the epoch is gone, and resolve what is open.
-- Returns 1 if the monitor was being served, or 0.
local served = redis.call('HEXISTS', STATE, 'reference')
redis.call('UNLINK', unpack(KEYS))
return served
