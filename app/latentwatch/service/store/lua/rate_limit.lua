-- rate_limit: keep the requests to one receiver apart, whichever replica makes them.
-- KEYS     1 a key that exists during a pause, 2 a key that exists while the receiver is disabled
-- ARGV     1 the length of the pause to begin, in ms, 2 "1" to begin it even during a shorter pause
-- Returns  0 the pause has begun; otherwise the ms to wait, or -1 if the receiver is disabled
if redis.call('EXISTS', KEYS[2]) == 1 then return -1 end
redis.call('DEL', KEYS[2]) -- The key is absent, but this write lets the script run in a full Redis.
local pause, left = tonumber(ARGV[1]), redis.call('PTTL', KEYS[1])
if left > (ARGV[2] == '1' and pause or 0) then return left end
if pause > 0 then redis.call('SET', KEYS[1], 1, 'PX', ARGV[1]) end
return 0
