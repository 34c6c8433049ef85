-- Sends for wrk. Arguments: a whole request in which MARK stands for a key's number, how many
-- numbers to cycle through, and optionally the name of a header whose values are to be tallied.

local MARK = "#########"
local pieces, keys, number = {}, 0, 0
local thread
tally = {}

function setup(its_thread)
  thread = its_thread
end

function init(arguments)
  for piece in (arguments[1] .. MARK):gmatch("(.-)" .. MARK) do
    pieces[#pieces + 1] = piece
  end
  keys = tonumber(arguments[2])
  local header = arguments[3]
  -- Only if `response` exists does wrk hand each answer to Lua, which takes time.
  if header then
    response = function(_, headers)
      local value = headers[header] or ""
      tally[value] = (tally[value] or 0) + 1
    end
  end
end

function request()
  number = (number + 1) % keys
  return table.concat(pieces, string.format("%09d", number))
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  local values = {}
  for value, count in pairs(thread:get("tally")) do
    values[#values + 1] = string.format("%q: %d", value, count)
  end
  io.write(string.format(
    '{"answers": %d, "failed": %d, "seconds": %f, "tally": {%s}}\n',
    summary.requests, failed, summary.duration / 1e6, table.concat(values, ", ")
  ))
end
