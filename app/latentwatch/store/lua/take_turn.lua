-- take_turn: keep the requests to one receiver apart, whichever replica makes them.
-- KEYS     1 a key that lasts while the receiver rests, 2 a key that exists while it is disabled
-- ARGV     1 ms for which it then rests, 2 "1" to begin that rest even during a shorter one
-- Returns  0 the rest has begun; otherwise the ms to wait, or -1 if it is disabled
if redis.call('EXISTS', KEYS[2]) == 1 then return -1 end
redis.call('DEL', KEYS[2]) -- it is absent, but this lets the script run in a full Redis
local rest, left = tonumber(ARGV[1]), redis.call('PTTL', KEYS[1])
if left > (ARGV[2] == '1' and rest or 0) then return left end
if rest > 0 then redis.call('SET', KEYS[1], 1, 'PX', ARGV[1]) end
return 0
