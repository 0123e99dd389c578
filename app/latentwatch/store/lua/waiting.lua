-- waiting: close the open window if it is too old, and list the oldest unscored windows. They stay in place
-- until `commit`, so a scorer that dies loses nothing.
-- KEYS     1 state, 2 windows
-- ARGV     1 maximum age in ms, 2 most windows
-- Returns  nothing, or {windows, alarm state, epoch}
local state = read_state()
close_if_old(KEYS[2], state, tonumber(ARGV[1]), now_ms())
if state.scored == state.windows then return false end
local windows = redis.call('XRANGE', KEYS[2], whole(state.scored + 1), '+', 'COUNT', ARGV[2])
return {windows, redis.call('HGET', KEYS[1], 'alarm'), redis.call('HGET', KEYS[1], 'epoch')}
