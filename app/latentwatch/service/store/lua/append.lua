-- append: store the rows of some requests, and close every window that they fill.
-- KEYS     1 state, 2 rows (a stream; a chunk's id is the number of rows up to its end), 3 windows, 4 request keys,
--          5 history, 6 staged chunks, 7 their order
-- ARGV     1 the reference that the rows were read under, 2 maximum age in ms, 3 most unscored bytes, 4 keys kept,
--          5 requests, 6 how many had extra columns, 7 the details of those, 8 repeats that were left out,
--          9 "batch" or "staged", 10 number of keys, the keys,
--          then for each chunk: its number of rows, and the chunk or the name that it was staged under
-- Returns  "stored"; or, with nothing changed: the keys that were seen before, "swapped", "backlog", "unstaged",
--          or a result of `memory_refusal`
local CHECK_BYTES = 8192 -- memory is read once in this many bytes of rows, so that single rows stay cheap
local KEY_BYTES, VERDICT_BYTES = 100, 2048 -- their usual sizes in Redis
local state, now, first_chunk, staged = read_state(), now_ms(), 11 + ARGV[10], ARGV[9] == 'staged'
local seen = {}
for i = 11, first_chunk - 1 do
  if redis.call('ZSCORE', KEYS[4], ARGV[i]) then seen[#seen + 1] = ARGV[i] end
end
if #seen > 0 then return seen end
if first_chunk > #ARGV then
  allow_writes_when_oom()
  if state.reference then redis.call('HINCRBY', KEYS[1], 'duplicates', ARGV[8]) end
  return 'stored'
end
if state.reference ~= ARGV[1] then return 'swapped' end
if is_backlogged(state, ARGV[3]) then return 'backlog' end
local sizes, incoming = {}, 0
for i = first_chunk, #ARGV, 2 do
  sizes[i] = staged and redis.call('HSTRLEN', KEYS[6], ARGV[i + 1]) or #ARGV[i + 1]
  if sizes[i] == 0 then return 'unstaged' end
  incoming = incoming + sizes[i]
end
local added = incoming + 16 + 64 * math.ceil(ARGV[first_chunk] / state.window_rows) -- as counted below
local memory = state.bytes % CHECK_BYTES + added >= CHECK_BYTES and read_memory()
local refusal = memory and not staged and memory_refusal(memory, state, incoming)
if refusal then return refusal end

redis.call('HINCRBY', KEYS[1], 'duplicates', ARGV[8]) -- a full Redis refuses the script here
close_if_old(KEYS[3], state, tonumber(ARGV[2]), now)
if state.rows == state.cut_rows then state.opened_ms = now end
for i = first_chunk, #ARGV, 2 do
  -- Redis spends some bytes of its own on each entry.
  state.rows, state.bytes = state.rows + ARGV[i], state.bytes + sizes[i] + 16
  redis.call('XADD', KEYS[2], int_string(state.rows) .. '-0', ARGV[9], ARGV[i + 1])
  if staged then redis.call('ZADD', KEYS[7], int_string(state.rows), ARGV[i + 1]) end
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
for i = 11, first_chunk - 1 do redis.call('ZADD', KEYS[4], int_string(now), ARGV[i]) end
if first_chunk > 11 then redis.call('ZREMRANGEBYRANK', KEYS[4], 0, -ARGV[4] - 1) end
if memory then -- What stays after scoring must not fill Redis either.
  drop_old(KEYS[2], KEYS[3], state, math.huge, kept_share(memory), math.huge)
  redis.call('ZREMRANGEBYRANK', KEYS[4], 0, int_string(-memory.limit / 16 / KEY_BYTES - 1))
  redis.call('LTRIM', KEYS[5], 0, int_string(memory.limit / 8 / VERDICT_BYTES))
end
return 'stored'
