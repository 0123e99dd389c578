-- Write to the hash KEYS[1], if some of its fields are still as the caller read them. The argument is the JSON that
-- atomic.py builds. Events go to the outbox KEYS[2]. Returns 1, or 0 with nothing changed if a field differs.
local hash, write = KEYS[1], cjson.decode(ARGV[1])
for field, text in pairs(write.expect) do
  if (redis.call('HGET', hash, field) or '') ~= text then return 0 end
end
allow_writes_when_oom()
for field, text in pairs(write.set) do
  if text == '' then redis.call('HDEL', hash, field) else redis.call('HSET', hash, field, text) end
end
for _, event in ipairs(write.events) do add_event(KEYS[2], int_string(write.events_kept), event) end
if write.expire_seconds > 0 then redis.call('EXPIRE', hash, write.expire_seconds) else redis.call('PERSIST', hash) end
return 1
