-- Begin a pause in the requests to one receiver, for all replicas. If `extend` is "1", a shorter pause is replaced.
-- Returns 0 if the pause has begun, -1 if the receiver is disabled, and otherwise the ms left of the present pause.
local pause_key, disabled_key = unpack(KEYS)
local pause_ms, extend = unpack(ARGV)
if redis.call('EXISTS', disabled_key) == 1 then return -1 end
redis.call('DEL', disabled_key) -- The key is absent, but this write lets the script run in a full Redis.
local left = redis.call('PTTL', pause_key)
if left > (extend == '1' and tonumber(pause_ms) or 0) then return left end
if tonumber(pause_ms) > 0 then redis.call('SET', pause_key, 1, 'PX', pause_ms) end
return 0
