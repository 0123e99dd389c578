-- compare_and_set: write to a hash if some of its fields are still as the caller read them. It works in a full Redis.
-- KEYS     1 the hash, 2 the outbox (needed only with events; the hash is then the monitor's state)
-- ARGV     1 JSON: {expect = {field = text, or "" if absent}, set = {field = text, or "" to delete it},
--          events = {text}, events_kept, expire_seconds = a time to live, or 0 for none}
-- Returns  1 written; 0 a field differs, and nothing changed
local write = cjson.decode(ARGV[1])
for field, text in pairs(write.expect) do
  if (redis.call('HGET', KEYS[1], field) or '') ~= text then return 0 end
end
allow_writes_when_oom()
for field, text in pairs(write.set) do
  if text == '' then redis.call('HDEL', KEYS[1], field) else redis.call('HSET', KEYS[1], field, text) end
end
for _, event in ipairs(write.events) do
  local number = redis.call('HINCRBY', KEYS[1], 'events', 1)
  redis.call('XADD', KEYS[2], 'MAXLEN', int_string(write.events_kept), int_string(number) .. '-0', 'event', event)
end
if write.expire_seconds > 0 then redis.call('EXPIRE', KEYS[1], write.expire_seconds) else redis.call('PERSIST', KEYS[1]) end
return 1
