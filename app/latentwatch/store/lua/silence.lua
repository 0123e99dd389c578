-- silence: hold back a monitor's pages from now on, or end the silence that is in force.
-- The record outlasts the silence, since an incident that is open at its end is told again.
-- KEYS     1 state
-- ARGV     1 its length in ms, or 0 to end it, 2 the reason, as JSON
-- Returns  the silence as JSON, or nothing if there was none to end
ignore_full()
local now, length = now_ms(), tonumber(ARGV[1])
local before = redis.call('HGET', KEYS[1], 'silence')
if length == 0 and (not before or cjson.decode(before)['until'] * 1000 <= now) then return false end
local silence = string.format('{"until":%.3f,"reason":', (now + length) / 1000) .. ARGV[2] .. '}'
redis.call('HSET', KEYS[1], 'silence', silence)
return silence
