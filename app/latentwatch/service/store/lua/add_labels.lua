-- Queue the labels of one request for a scorer. They are a stream of chunks, and a chunk's id is the number of labels
-- up to its end. A chunk notes how many rows came before it, which decides its row if an id is used more than once.
-- If `field` is not "", that field of the state must be `expected`, and becomes `position` in the same step.
-- After the named arguments come each chunk's number of labels and its bytes.
-- Returns "stored", or "repeat" if `request_key` was seen before. Otherwise nothing is stored, and it returns "moved"
-- if the field differs, "swapped" if `version` is not served any more, or "backlog".
local _, queue_key, idempotency_key = unpack(KEYS)
local version, task, most_queued, keys_kept, request_key, field, expected, position = unpack(ARGV, 1, 8)
local LABEL_BYTES, KEY_BYTES = 64, 100 -- Redis spends at most about this much on a queued label, and on a key.
local state, memory = read_state(), read_memory()
if field ~= '' and (redis.call('HGET', STATE, field) or '') ~= expected then return 'moved' end
if request_key ~= '' and redis.call('ZSCORE', idempotency_key, request_key) then
  allow_writes_when_oom()
  redis.call('HINCRBY', STATE, 'duplicates', 1)
  return 'repeat'
end
if state.reference ~= version then return 'swapped' end
local received, taken = unpack(redis.call('HMGET', STATE, 'labels_received', 'labels_taken'))
received, taken = tonumber(received) or 0, tonumber(taken) or 0
local room = math.min(tonumber(most_queued), retention_share(memory) / LABEL_BYTES)
if received > taken and received - taken >= room then return 'backlog' end

set_fields('join_due', 1) -- A full Redis refuses the script here.
for i = 9, #ARGV, 2 do
  received = received + ARGV[i]
  redis.call('XADD', queue_key, int_string(received) .. '-0', 'task', task, 'rows', int_string(state.rows),
    'chunk', ARGV[i + 1])
end
set_fields('labels_received', int_string(received))
if field ~= '' then set_fields(field, position) end
if request_key ~= '' then
  redis.call('ZADD', idempotency_key, int_string(now_ms()), request_key)
  local kept = math.min(tonumber(keys_kept), memory and memory.limit / 16 / KEY_BYTES or math.huge)
  redis.call('ZREMRANGEBYRANK', idempotency_key, 0, int_string(-kept - 1))
end
return 'stored'
