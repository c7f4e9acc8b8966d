-- Saves the states that changed, and replies with one string of numbers, which reply.go describes.
local formats, afterHeader, names = {}, HEADER_SIZE .. '', KEYS
for key = 1, #names do
  if dirty[key] then
    local first = states[key]
    local m, text, expires = first, nil, 0
    while m do
      local lasts = m[EXPIRES]
      if lasts > now then
        local last = #m
        local format = formats[last]
        if not format then
          format = '<' .. rep('d', last - KEPT_UNTIL)
          formats[last] = format
        end
        local packed = pack(format, last - SIZE, unpack(m, FAMILY, last))
        text, expires = text and text .. packed or packed, lasts > expires and lasts or expires
      end
      m = m[NEXT]
    end
    if not text then
      if stored[key] then call('DEL', names[key]) end
    elseif expires + idle / 2 <= first[KEPT_UNTIL] and HEADER_SIZE + #text == #stored[key] then
      call('SETRANGE', names[key], afterHeader, text) -- a third of the cost of setting a new lifetime
    else
      local lifetime = string.format('%d', ceil((expires + idle - now) / 1e3))
      call('SET', names[key], pack('<I3d', FORMAT_MARK, expires + idle) .. text, 'PX', lifetime)
    end
  end
end

local reply = ''
for from = 1, size, PACK_AT_ONCE do
  local to = min(size, from + PACK_AT_ONCE - 1)
  reply = reply .. pack('<' .. rep('d', to - from + 1), unpack(out, from, to))
end
return reply
