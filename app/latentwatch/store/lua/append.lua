-- append: store a chunk of rows, and close every window that it fills.
-- KEYS     1 state, 2 rows (a stream; a chunk's id is the number of rows up to its end), 3 windows, 4 keys
-- ARGV     1 layout, 2 rows per window, 3 maximum age in ms, 4 most unscored rows, 5 rows in the chunk, 6 the chunk
-- Returns  1 stored; 0 the backlog is full, and nothing changed
local state, now = read_state(), now_ms()
local layout, size = ARGV[1], tonumber(ARGV[2])
local seen = {}
for i = 7, #ARGV do
  if redis.call('ZSCORE', KEYS[4], ARGV[i]) then seen[#seen + 1] = ARGV[i] end
end
if #seen > 0 then return seen end
if state.rows - state.scored_rows >= tonumber(ARGV[4]) then return 0 end

-- The first write needs memory, so a full Redis refuses the script here.
redis.call('HSETNX', KEYS[1], 'epoch', whole(now))
-- Rows of two layouts never share a window.
close_if_old(KEYS[3], state, state.layout == layout and tonumber(ARGV[3]) or -math.huge, now)
state.layout = layout
if state.rows == state.cut_rows then state.opened_ms = now end
state.rows = state.rows + tonumber(ARGV[5])
redis.call('XADD', KEYS[2], whole(state.rows) .. '-0', 'batch', ARGV[6])
while state.rows - state.cut_rows >= size do
  close_window(KEYS[3], state, state.cut_rows + size, now)
end
redis.call('HSET', KEYS[1], 'format', FORMAT, 'rows', whole(state.rows), 'opened_ms', whole(state.opened_ms),
  'layout', layout)
for i = 7, #ARGV do redis.call('ZADD', KEYS[4], whole(now), ARGV[i]) end
redis.call('ZREMRANGEBYRANK', KEYS[4], 0, -200001)
return {}
