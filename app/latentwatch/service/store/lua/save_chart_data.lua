-- keep_exhibits: store the chart data of some windows, and drop the data that no longer has a role. It runs before
-- `commit`, so that no page links to an incident without its charts.
-- KEYS     1 state, 2 chart data (a hash: by window number, and the roles "latest" and "incidents")
-- ARGV     1 the first window of the work, 2 incidents kept, 3 the latest window or "", 4 the strongest or "",
--          5 the windows of new incidents, separated by spaces, then pairs of a window and its chart data
-- Returns  1 stored; 0 another scorer got there first, or the monitor is gone, and nothing changed
local state = read_state()
if not state.epoch or state.scored ~= tonumber(ARGV[1]) then return 0 end
local incidents, earlier = {}, redis.call('HGET', KEYS[2], 'incidents') or ''
for window in string.gmatch(earlier .. ' ' .. ARGV[5], '%d+') do incidents[#incidents + 1] = window end
incidents = {unpack(incidents, math.max(1, #incidents - ARGV[2] + 1))}
local latest = ARGV[3] ~= '' and ARGV[3] or redis.call('HGET', KEYS[2], 'latest') or ''
redis.call('HSET', KEYS[2], 'latest', latest, 'incidents', table.concat(incidents, ' '), unpack(ARGV, 6))
local wanted = {latest = true, incidents = true, [latest] = true, [ARGV[4]] = true}
for _, window in ipairs(incidents) do wanted[window] = true end
for _, field in ipairs(redis.call('HKEYS', KEYS[2])) do
  if not wanted[field] then redis.call('HDEL', KEYS[2], field) end
end
return 1
