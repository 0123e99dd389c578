-- activate: serve a reference from the next row on. The open window closes, so that each belongs to one reference.
-- KEYS     1 state, 2 windows, 3 the served manifest
-- ARGV     1 version, 2 layout, 3 rows per window, 4 rows per segment, 5 the manifest, 6 rows learned from,
--          7 the token of the change that this completes, or "" for a monitor's first reference, 8 that change, done
-- Returns  1 it is served; 0 the change was overtaken, or there is a reference already, and nothing changed
local state, now, change = read_state(), now_ms(), read_json('change')
if ARGV[7] == '' and state.reference then return 0 end
if ARGV[7] ~= '' and not (change and change.token == ARGV[7]) then return 0 end

ignore_full()
if ARGV[7] ~= '' then redis.call('HSET', KEYS[1], 'change', ARGV[8]) end
redis.call('SET', KEYS[3], ARGV[5])
if state.reference == ARGV[1] then return 1 end
if state.rows > state.cut_rows then close_window(KEYS[2], state, state.rows, now) end
if not state.reference or state.reference == LEARNING then
  redis.call('HSET', KEYS[1], 'format', FORMAT, 'epoch', state.epoch or whole(now), 'alarm_reference', ARGV[1],
    'learned_rows', ARGV[6])
end
if state.layout ~= ARGV[2] then redis.call('HSET', KEYS[1], 'layout', ARGV[2], 'layout_from', whole(state.rows)) end
redis.call('HSET', KEYS[1], 'reference', ARGV[1], 'reference_from', whole(state.rows), 'window_rows', ARGV[3],
  'segment', ARGV[4])
redis.call('HDEL', KEYS[1], 'load_error', 'folder_error', 'missing_column_fault', 'extra_columns_fault', 'rejected_fault')
return 1
