-- Make a write that fails if Redis is full or read-only, or if its disk is full. Returns the time in ms.
-- It writes a whole disk block, because a few bytes may still fit in the last block of a file on a full disk.
redis.call('SET', KEYS[1], string.rep('.', 4096), 'PX', 60000)
return now_ms()
