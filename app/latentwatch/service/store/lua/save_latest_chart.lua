-- Store the chart data of the latest window, and some points of the time line. After the named arguments come pairs of
-- a field and a point. The chart data is left out if it is empty, or if that of a later window is stored.
-- Returns 1, or 0 with nothing changed if the monitor is gone or has begun again.
local charts_key, window, chart_data = KEYS[2], tonumber(ARGV[1]), ARGV[2]
local state = read_state()
if not state.epoch or window >= state.windows then return 0 end
for i = 3, #ARGV, 2 do redis.call('HSET', charts_key, ARGV[i], ARGV[i + 1]) end
if chart_data ~= '' and window >= tonumber(redis.call('HGET', charts_key, 'latest_window') or 0) then
  -- 'latest' names the field that has the data. In format 1, that field is a window's number.
  redis.call('HSET', charts_key, 'latest', 'latest_data', 'latest_data', chart_data, 'latest_window', ARGV[1])
end
return 1
