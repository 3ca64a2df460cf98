-- Takes a turn, or says how long it is until the next. The key holds that time, in microseconds.
local interval, credit = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local turn = tonumber(redis.call('GET', KEYS[1])) or now
if turn > now then
  return turn - now
end
local following = math.max(turn, now - credit) + interval
redis.call('SET', KEYS[1], string.format('%.0f', following), 'PX', math.ceil((interval + credit) / 1000) + 1000)
return 0
