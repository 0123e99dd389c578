-- change: replace the record of a monitor's latest deployment, if it is still the one that the caller saw.
-- KEYS     1 state
-- ARGV     1 the token that was seen ("" for no deployment, "*" for any), 2 the new record,
--          3 ms for which the old one must have gone unwritten, which is how a lease lapses
-- Returns  1 replaced; 0 nothing changed
local state, deployment, now = read_state(), read_json('change'), now_ms()
if ARGV[1] == '' and not state.reference then return 0 end -- The monitor was removed after the caller read it.
if ARGV[1] ~= '*' and ARGV[1] ~= (deployment and deployment.token or '') then return 0 end
if ARGV[3] ~= '0' and now - (tonumber(redis.call('HGET', KEYS[1], 'change_ms')) or 0) < tonumber(ARGV[3]) then return 0 end
allow_writes_when_oom()
redis.call('HSET', KEYS[1], 'change', ARGV[2], 'change_ms', int_string(now))
return 1
