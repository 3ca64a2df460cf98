-- Operations on barriers, in order. Each has three keys and six arguments.
-- `fields` holds a barrier's opening and each branch's arrival, as bytes that mean nothing here.
local due, open = KEYS[1], KEYS[2]

local function apply(fields, tally, closed, operation, id, branch, mark, bytes, time)
  if operation == 'close' then
    redis.call('UNLINK', fields, tally)
    redis.call('ZREM', due, id)
    redis.call('SREM', open, id)
    redis.call('SET', closed, 1, 'PX', time)
    return {'closed', {}}
  end

  local is_open = redis.call('HEXISTS', fields, 'opening') == 1
  if not is_open and redis.call('EXISTS', closed) == 1 then
    return {'closed', {}}
  end

  if operation == 'open' and not is_open then
    is_open = true
    redis.call('HSET', fields, 'opening', bytes)
    redis.call('SADD', open, id)
    if time == '' then
      redis.call('ZREM', due, id)
    else
      redis.call('ZADD', due, time, id)
    end
  elseif operation == 'arrive' and redis.call('HSETNX', fields, branch, bytes) == 1 then
    redis.call('HINCRBY', tally, mark, 1)
  end

  if is_open then
    return {'open', redis.call('HGETALL', tally)}
  end
  if operation == 'arrive' then
    redis.call('ZADD', due, 'NX', time, id)
  end
  return {'unopened', {}}
end

local states = {}
for done = 0, #ARGV / 6 - 1 do
  local key, argument = 3 + done * 3, 1 + done * 6
  states[done + 1] = apply(KEYS[key], KEYS[key + 1], KEYS[key + 2], unpack(ARGV, argument, argument + 5))
end
return states
