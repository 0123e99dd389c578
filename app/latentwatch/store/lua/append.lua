-- append: store the rows of some requests, and close every window that they fill.
-- KEYS     1 state, 2 rows (a stream; a chunk's id is the number of rows up to its end), 3 windows, 4 request keys
-- ARGV     1 the reference that the rows were read under, 2 maximum age in ms, 3 most unscored bytes, 4 keys kept,
--          5 requests, 6 how many had extra columns, 7 the details of those, 8 repeats that were left out,
--          9 number of keys, the keys, then for each chunk: its number of rows, the chunk
-- Returns  "stored"; or, with nothing changed: the keys that were seen before, "swapped" or "backlog"
local state, now, first_chunk = read_state(), now_ms(), 10 + ARGV[9]
local seen = {}
for i = 10, first_chunk - 1 do
  if redis.call('ZSCORE', KEYS[4], ARGV[i]) then seen[#seen + 1] = ARGV[i] end
end
if #seen > 0 then return seen end
if first_chunk > #ARGV then
  ignore_full()
  if state.reference then redis.call('HINCRBY', KEYS[1], 'duplicates', ARGV[8]) end
  return 'stored'
end
if state.reference ~= ARGV[1] then return 'swapped' end
if state.windows > state.scored and state.bytes - state.scored_bytes >= tonumber(ARGV[3]) then return 'backlog' end

redis.call('HINCRBY', KEYS[1], 'duplicates', ARGV[8]) -- a full Redis refuses the script here
close_if_old(KEYS[3], state, tonumber(ARGV[2]), now)
if state.rows == state.cut_rows then state.opened_ms = now end
for i = first_chunk, #ARGV, 2 do
  -- Redis spends some bytes of its own on each entry.
  state.rows, state.bytes = state.rows + ARGV[i], state.bytes + #ARGV[i + 1] + 16
  redis.call('XADD', KEYS[2], whole(state.rows) .. '-0', 'batch', ARGV[i + 1])
  while state.rows - state.cut_rows >= state.window_rows do
    state.bytes = state.bytes + 64
    close_window(KEYS[3], state, state.cut_rows + state.window_rows, now)
  end
end
state.requests, state.extra_columns = state.requests + ARGV[5], state.extra_columns + ARGV[6]
save(state, 'rows', 'bytes', 'opened_ms', 'requests', 'extra_columns')
if ARGV[6] ~= '0' then
  record_fault('extra_columns', tonumber(ARGV[6]), state.requests - state.extra_columns, ARGV[7])
end
for i = 10, first_chunk - 1 do redis.call('ZADD', KEYS[4], whole(now), ARGV[i]) end
if first_chunk > 10 then redis.call('ZREMRANGEBYRANK', KEYS[4], 0, -ARGV[4] - 1) end
return 'stored'
