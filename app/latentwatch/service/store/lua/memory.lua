-- Share Redis's maxmemory among the monitors. This file is put in front of every script, after shared.lua.
-- A monitor's share shrinks with the free memory. So a flooded monitor is refused while there is still room for the
-- others, and no monitor needs to know how many others there are. The fractions are set by hand.

-- Return Redis's limit and how much of it is free, in bytes, or nil if there is no limit.
local function read_memory()
  -- Redis 8 counts the arguments of earlier scripts as used memory until Lua has collected them. The count is in KiB.
  if collectgarbage('count') > 2048 then collectgarbage() end
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return nil end -- Some hosted servers do not allow INFO in a script.
  local function field(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0 end
  local limit = field('maxmemory')
  if limit == 0 then return nil end
  return {limit = limit, free = limit - field('used_memory') + field('mem_not_counted_for_evict')}
end

-- The last quarter of the limit is a reserve. One monitor may take only one of `parts` parts of what is left of it.
local function share(memory, parts)
  return math.max(0, memory.free - memory.limit / 4, memory.free / parts)
end

-- Return how many bytes of scored rows a monitor may keep for a refit.
local function retention_share(memory)
  return memory and share(memory, 32) / 2 or math.huge
end

-- Return why a monitor may not add `incoming` bytes of rows: "full", "too large" or "share". Return nil if it may.
local function memory_refusal(memory, state, incoming)
  local waiting = waiting_bytes(state)
  if waiting + incoming <= share(memory, waiting == 0 and 8 or 32) then return nil end
  -- Redis may be holding two copies of this very call. A large one must not make it look full, and the service unready.
  if memory.free + 2 * incoming < memory.limit / 64 then return 'full' end
  if 2 * waiting >= incoming then -- The cause is the monitor's own backlog, and not one huge request.
    allow_writes_when_oom()
    set_fields('filled_share', 'true')
  end
  return incoming > memory.limit * 3 / 4 and 'too large' or 'share'
end

