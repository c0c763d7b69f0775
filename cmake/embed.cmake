# Joins the report's page into one document, and writes it as C that defines what
# analysis/render/html.h declares. Runs at build time:
#
#   cmake -DPAGE=FILE -DSTYLE=FILE "-DSCRIPTS=FILE;..." -DOUT=FILE -P embed.cmake
cmake_minimum_required(VERSION 3.18)

# The form in which a content security policy names an inline script or style: SHA-256 in base 64.
function(policy_hash text out)
  set(alphabet "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")
  string(SHA256 hex "${text}")
  # Three hexadecimal digits make two in base 64. The 44th holds only padding.
  string(REGEX MATCHALL "..." triples "${hex}00")
  set(digits "")
  foreach(triple IN LISTS triples)
    foreach(shift 6 0)
      math(EXPR index "(0x${triple} >> ${shift}) & 63")
      string(SUBSTRING "${alphabet}" ${index} 1 digit)
      string(APPEND digits "${digit}")
    endforeach()
  endforeach()
  string(SUBSTRING "${digits}" 0 43 digits)
  set(${out} "sha256-${digits}=" PARENT_SCOPE)
endfunction()

function(c_array name text out)
  string(HEX "${text}" hex)
  string(REPEAT "." 32 line)
  string(REGEX REPLACE "(${line})" "\\1\n" hex "${hex}")
  string(REGEX REPLACE "([0-9a-f][0-9a-f])" "0x\\1," bytes "${hex}")
  set(${out} "const unsigned char ${name}[] = {\n${bytes}0};\n" PARENT_SCOPE)
endfunction()

file(READ "${PAGE}" page)
file(READ "${STYLE}" STYLE)
set(joined "")
foreach(file IN LISTS SCRIPTS)
  file(READ "${file}" text)
  string(TOLOWER "${text}" lowered)
  if(lowered MATCHES "</script|<!--")
    message(FATAL_ERROR "${file}: \"${CMAKE_MATCH_0}\" cannot stand inside a script element")
  endif()
  string(APPEND joined "\n${text}")
endforeach()
# For scripts/lint.
get_filename_component(folder "${OUT}" DIRECTORY)
file(WRITE "${folder}/page.js" "${joined}")
set(SCRIPT "\"use strict\";\n${joined}")
policy_hash("${STYLE}" STYLE_HASH)
policy_hash("${SCRIPT}" SCRIPT_HASH)

if(NOT page MATCHES "^(.*)@REPORT@(.*)$")
  message(FATAL_ERROR "${PAGE}: no @REPORT@ says where the report goes")
endif()
set(before "${CMAKE_MATCH_1}")
set(after "${CMAKE_MATCH_2}")
string(CONFIGURE "${before}" before @ONLY)
string(CONFIGURE "${after}" after @ONLY)
c_array(render_html_before "${before}" before)
c_array(render_html_after "${after}" after)
file(WRITE "${OUT}" "/* Made by cmake/embed.cmake from analysis/render/page/. */\n"
  "#include \"analysis/render/html.h\"\n\n${before}\n${after}")
