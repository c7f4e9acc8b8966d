-- Reads the head of the request, which request.go describes, and the state of each key.
--
-- A stored state is "[2," and then little-endian doubles: the time until which Redis keeps the key, and the meters.
-- A meter is how many numbers follow, its family, its period, its expiry and its data.
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local call, pack, read, unpack, rep = redis.call, struct.pack, struct.unpack, unpack, string.rep
local request = ARGV[1]
local holder, now, idle, cursor = read('<ddd', request)
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end

-- By key: the first meter; whether a note or a budget may change what the rules say; whether it has changed.
local stored, states, amended, dirty = call('MGET', unpack(KEYS)), {}, {}, {}
do
  local formats = {} -- by length
  for key = 1, #stored do
    local text, m = stored[key], false
    if text then
      local length = #text
      local last = (length - HEADER_SIZE) / 8 + KEPT_UNTIL
      if last >= EXPIRES and last % 1 == 0 then
        formats[length] = formats[length] or '<I3' .. rep('d', last - 1)
        m = {read(formats[length], text)}
      end
      if m and m[NEXT] == FORMAT_MARK then
        local ends, previous = SIZE + m[SIZE], m
        local from = ends + 1
        while true do
          if previous[SIZE] < EXPIRES - SIZE or from > last + 1 then return redis.error_reply('PACELINE_CORRUPT ' .. KEYS[key]) end
          if previous[FAMILY] % KINDS_IN_FAMILY >= BUDGET then amended[key] = true end
          if from > last then break end
          previous[NEXT] = {false, 0, unpack(m, from, min(last, from + m[from]))}
          previous, from = previous[NEXT], from + m[from] + 1
        end
        previous[NEXT] = false
        for i = last + 1, ends + 1, -1 do m[i] = nil end
      elseif text:sub(1, 4) == '[1,[' then -- version 1 is JSON: [1, gate, meter, ...]
        local lists = cjson.decode(text)
        local gate = lists[2]
        m, amended[key] = false, true
        for i = #lists, 3, -1 do
          m = {m, 0, 0, unpack(lists[i])}
          if m[FAMILY] == SLOTS then -- their holders cannot renew them in version 2, and may still be in their calls
            for lease = FIRST_HOLDER + 2, #m, 3 do m[lease] = m[lease] + OLD_LEASE_GRACE end
            m[EXPIRES] = m[EXPIRES] + OLD_LEASE_GRACE
          end
        end
        if #gate > 0 then m = {m, 0, 0, NOTE, GATE_NOTE, gate[GATE_EXPIRES - EXPIRES], unpack(gate)} end
      else
        local version = tonumber(text:match('^%[(%d+),') or 0)
        return redis.error_reply((version > 2 and 'PACELINE_NEWER ' or 'PACELINE_CORRUPT ') .. KEYS[key])
      end
    end
    states[key] = m
  end
end
