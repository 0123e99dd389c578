-- Replace the record of a monitor's latest deployment, if it still has `token` ("" for no deployment, "*" for any).
-- The old record must also be unchanged for `idle_ms`, which is how a lease expires. Returns 1 if replaced, or 0.
local token, record, idle_ms = unpack(ARGV)
local state, deployment, now = read_state(), read_json('change'), now_ms()
if token == '' and not state.reference then return 0 end -- The monitor was removed after the caller read it.
if token ~= '*' and token ~= (deployment and deployment.token or '') then return 0 end
if idle_ms ~= '0' and now - (read_json('change_ms') or 0) < tonumber(idle_ms) then return 0 end
allow_writes_when_oom()
set_fields('change', record, 'change_ms', int_string(now))
return 1
