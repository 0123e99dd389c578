-- Store the chart data of some windows, and drop the data of those that have lost their role. It runs before `commit`,
-- so that no page links to an incident without its charts. After the named arguments come pairs of a window's number
-- and its data. Returns 1, or 0 with nothing changed if another scorer came first or the monitor is gone.
local charts_key, first, incidents_kept, needed, new_incidents = KEYS[2], unpack(ARGV, 1, 4)
local state = read_state()
if not state.epoch or state.scored ~= tonumber(first) then return 0 end
local incidents, earlier = {}, redis.call('HGET', charts_key, 'incidents') or ''
for window in string.gmatch(earlier .. ' ' .. new_incidents, '%d+') do incidents[#incidents + 1] = window end
incidents = {unpack(incidents, math.max(1, #incidents - incidents_kept + 1))}
redis.call('HSET', charts_key, 'incidents', table.concat(incidents, ' '), unpack(ARGV, 5))
local wanted = {[redis.call('HGET', charts_key, 'latest') or ''] = true}
for window in string.gmatch(needed, '%d+') do wanted[window] = true end
for _, window in ipairs(incidents) do wanted[window] = true end
for _, field in ipairs(redis.call('HKEYS', charts_key)) do
  local window = string.match(field, '^%d+') -- An incident's id may follow the number.
  if window and not wanted[window] then redis.call('HDEL', charts_key, field) end
end
return 1
