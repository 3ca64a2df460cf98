-- One barrier. `fields` holds the opening and each branch's arrival, as bytes that mean nothing here.
local fields, tally, closed, due, open = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local operation, id = ARGV[1], ARGV[2]

if operation == 'close' then
  redis.call('UNLINK', fields, tally)
  redis.call('ZREM', due, id)
  redis.call('SREM', open, id)
  redis.call('SET', closed, 1, 'PX', ARGV[3])
end
if redis.call('EXISTS', closed) == 1 then
  return {'closed', {}}
end

if operation == 'open' and redis.call('HSETNX', fields, 'opening', ARGV[3]) == 1 then
  redis.call('SADD', open, id)
  if ARGV[4] then
    redis.call('ZADD', due, ARGV[4], id)
  else
    redis.call('ZREM', due, id)
  end
elseif operation == 'arrive' and redis.call('HSETNX', fields, ARGV[3], ARGV[5]) == 1 then
  redis.call('HINCRBY', tally, ARGV[4], 1)
end

if redis.call('HEXISTS', fields, 'opening') == 1 then
  return {'open', redis.call('HGETALL', tally)}
end
if operation == 'arrive' then
  redis.call('ZADD', due, 'NX', ARGV[6], id)
end
return {'unopened', {}}
