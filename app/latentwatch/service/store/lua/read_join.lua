-- Read what one step of the join of labels and predictions needs. It writes nothing, and takes no lease.
-- Returns names and values in turn, or nothing if the monitor is gone.
local _, table_key, labels_key, predictions_key = unpack(KEYS)
local label_bytes, prediction_bytes = unpack(ARGV)
local state, memory = read_state(), read_memory()
if not state.reference then return false end

-- Return the oldest entries of a stream, up to about `bytes`, and the one after them if there is one.
local function oldest(key, bytes)
  local entries, from = {}, '-'
  while true do
    local found = redis.call('XRANGE', key, from, '+', 'COUNT', 8)
    if #found == 0 then return entries, false end
    for _, entry in ipairs(found) do
      if bytes <= 0 then return entries, entry end
      entries[#entries + 1], from = entry, '(' .. entry[1]
      bytes = bytes - #entry_fields(entry).chunk
    end
  end
end

local labels, next_labels = oldest(labels_key, tonumber(label_bytes))
local predictions, next_predictions = oldest(predictions_key, tonumber(prediction_bytes))
local token, layout = unpack(redis.call('HMGET', table_key, 'token', 'layout'))
local summary, alarm, waiting = unpack(redis.call('HMGET', STATE, 'labels', 'alarm', 'prediction_bytes'))
return {
  'epoch', state.epoch, 'reference', state.reference, 'token', token, 'now_ms', now_ms(),
  'rows', state.rows, 'scored_rows', state.scored_rows, 'windows', state.windows, 'scored', state.scored,
  'layout', layout, 'summary', summary, 'alarm', alarm, 'prediction_bytes', waiting,
  'labels', labels, 'next_label_rows', next_labels and entry_fields(next_labels).rows,
  'predictions', predictions, 'has_more_predictions', next_predictions and 1,
  'memory_share', memory and int_string(retention_share(memory)) or false, 'memory_limit', memory and memory.limit or false,
}
