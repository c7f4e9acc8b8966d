-- As much of Redis's struct library as the store's script uses: little-endian d and I3.
local struct = {}
do
  local widths = {I3 = 3}

  local function bytesOf(number, count)
    local text = ''
    for _ = 1, count do
      text = text .. string.char(number % 256)
      number = math.floor(number / 256)
    end
    return text
  end

  local function numberAt(text, position, count)
    local number = 0
    for i = position + count - 1, position, -1 do number = number * 256 + text:byte(i) end
    return number
  end

  local function packDouble(number)
    if number == 0 then return bytesOf(0, 8) end
    local fraction, exponent = math.frexp(math.abs(number))
    local bits = (fraction * 2 - 1) * 2 ^ 52
    local top = (number < 0 and 2 ^ 15 or 0) + (exponent + 1022) * 16 + math.floor(bits / 2 ^ 48)
    return bytesOf(bits % 2 ^ 48, 6) .. bytesOf(top, 2)
  end

  local function doubleAt(text, position)
    local top = numberAt(text, position + 6, 2)
    local exponent = math.floor(top / 16) % 2048
    if exponent == 0 then return 0 end
    local size = math.ldexp(1 + (top % 16 * 2 ^ 48 + numberAt(text, position, 6)) / 2 ^ 52, exponent - 1023)
    return top >= 2 ^ 15 and -size or size
  end

  function struct.pack(format, ...)
    local values, parts = {...}, {}
    for code in format:gmatch('%a%d?') do
      local value = values[#parts + 1]
      parts[#parts + 1] = code == 'd' and packDouble(value) or bytesOf(value, widths[code])
    end
    return table.concat(parts)
  end

  function struct.unpack(format, text, position)
    local values = {}
    position = position or 1
    for code in format:gmatch('%a%d?') do
      values[#values + 1] = code == 'd' and doubleAt(text, position) or numberAt(text, position, widths[code])
      position = position + (widths[code] or 8)
    end
    values[#values + 1] = position
    return unpack(values)
  end
end
