-- Store the rows of some requests, and close every window that they fill. The rows are a stream of chunks, and a
-- chunk's id is the number of rows up to its end. After the named arguments come the idempotency keys. Then, for each
-- chunk, come its number of rows and its bytes (if `form` is "batch") or its staged name (if `form` is "staged").
-- If `batch_rows` is not "0", the chunks are the sample of a batch of that many rows, and form a window of their own.
-- It is a repeat if it has the `digest` of the latest batch, unless that is "". "repeat" is then returned.
-- If `field` is not "", that field of the state must be `expected`, and becomes `position`. Or "moved" is returned.
-- Returns "stored". Otherwise no row is stored, and it returns the keys that were seen before, "swapped" if `version`
-- is not served any more, "backlog", "unstaged" if a staged chunk is gone, or a result of `memory_refusal`.
local _, rows_key, windows_key, idempotency_key, history_key, staged_key, staged_order_key = unpack(KEYS)
local version, max_age_ms, backlog_limit, keys_kept, requests, extra, details, repeats, form,
  batch_rows, digest, field, expected, position, key_count = unpack(ARGV, 1, 15)
local REPEAT_MS = 12 * 3600 * 1000 -- A job is retried sooner than this, and the next night's batch comes later.
local CHECK_BYTES = 8192 -- Memory is read once in this many bytes of rows, so that single rows stay cheap.
local CHUNK_BYTES, WINDOW_BYTES, KEY_BYTES, VERDICT_BYTES = 16, 64, 100, 2048 -- Redis spends about this much on each.
local state, now, first_key, first_chunk, staged = read_state(), now_ms(), 16, 16 + key_count, form == 'staged'
local seen = {}
for i = first_key, first_chunk - 1 do
  if redis.call('ZSCORE', idempotency_key, ARGV[i]) then seen[#seen + 1] = ARGV[i] end
end
if #seen > 0 then return seen end
if first_chunk > #ARGV then
  allow_writes_when_oom()
  if state.reference then redis.call('HINCRBY', STATE, 'duplicates', repeats) end
  return 'stored'
end
if state.reference ~= version then return 'swapped' end
if field ~= '' and (redis.call('HGET', STATE, field) or '') ~= expected then return 'moved' end
local latest = digest ~= '' and read_json('latest_batch')
if latest and latest.digest == version .. digest and now - latest.ms < REPEAT_MS then
  allow_writes_when_oom()
  redis.call('HINCRBY', STATE, 'duplicates', 1)
  return 'repeat'
end
if waiting_bytes(state) >= tonumber(backlog_limit) then return 'backlog' end
local sizes, incoming = {}, 0
for i = first_chunk, #ARGV, 2 do
  sizes[i] = staged and redis.call('HSTRLEN', staged_key, ARGV[i + 1]) or #ARGV[i + 1]
  if sizes[i] == 0 then return 'unstaged' end
  incoming = incoming + sizes[i]
end
local added = incoming + CHUNK_BYTES + WINDOW_BYTES * math.ceil(ARGV[first_chunk] / state.window_rows)
local memory = state.bytes % CHECK_BYTES + added >= CHECK_BYTES and read_memory()
local refusal = memory and not staged and memory_refusal(memory, state, incoming)
if refusal then return refusal end

-- Scoring cannot free the open window, so one of large photos closes early, well before it fills the backlog or Redis.
local function is_too_large()
  if state.most_bytes == 0 or state.rows - state.cut_rows < math.max(state.fewest_rows, 2) then return false end
  local most = math.min(state.most_bytes, backlog_limit / 4, memory and memory.limit / 8 or math.huge)
  return state.bytes - state.cut_bytes >= most
end

redis.call('HINCRBY', STATE, 'duplicates', repeats) -- A full Redis refuses the script here.
if field ~= '' then set_fields(field, position) end
close_if_old(windows_key, state, tonumber(max_age_ms), now)
local is_batch = batch_rows ~= '0'
if is_batch and state.rows > state.cut_rows then close_window(windows_key, state, state.rows, now) end
if state.rows == state.cut_rows then state.opened_ms = now end
for i = first_chunk, #ARGV, 2 do
  state.rows, state.bytes = state.rows + ARGV[i], state.bytes + sizes[i] + CHUNK_BYTES
  redis.call('XADD', rows_key, int_string(state.rows) .. '-0', form, ARGV[i + 1])
  if staged then redis.call('ZADD', staged_order_key, int_string(state.rows), ARGV[i + 1]) end
  while not is_batch and state.rows - state.cut_rows >= state.window_rows do
    state.bytes = state.bytes + WINDOW_BYTES
    close_window(windows_key, state, state.cut_rows + state.window_rows, now)
  end
  if not is_batch and is_too_large() then close_window(windows_key, state, state.rows, now) end
end
if is_batch then
  redis.call('HINCRBY', STATE, 'unsampled_rows', int_string(batch_rows - (state.rows - state.cut_rows)))
  set_fields('latest_batch', cjson.encode({digest = version .. digest, ms = now}))
  close_window(windows_key, state, state.rows, now, 'batch_rows', batch_rows)
end
state.requests, state.extra_columns = state.requests + requests, state.extra_columns + extra
save(state, 'rows', 'bytes', 'opened_ms', 'requests', 'extra_columns')
if extra ~= '0' then record_fault('extra_columns', tonumber(extra), state.requests - state.extra_columns, details) end
for i = first_key, first_chunk - 1 do redis.call('ZADD', idempotency_key, int_string(now), ARGV[i]) end
if first_chunk > first_key then redis.call('ZREMRANGEBYRANK', idempotency_key, 0, -keys_kept - 1) end
if memory then -- What stays after scoring must not fill Redis either.
  drop_old(rows_key, windows_key, state, math.huge, retention_share(memory), math.huge)
  redis.call('ZREMRANGEBYRANK', idempotency_key, 0, int_string(-memory.limit / 16 / KEY_BYTES - 1))
  redis.call('LTRIM', history_key, 0, int_string(memory.limit / 8 / VERDICT_BYTES))
end
return 'stored'
