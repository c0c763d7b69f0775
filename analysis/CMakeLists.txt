# The scripts share one scope. Each may use, while it loads, what those before it define.
set(page ${CMAKE_CURRENT_SOURCE_DIR}/render/page)
set(scripts
  format.js rows.js dom.js figure.js bar_charts.js line_chart.js heat_map.js
  moments.js verdict.js hangs.js waterfall.js bandwidth.js steps.js resources.js quality.js main.js)
list(TRANSFORM scripts PREPEND ${page}/)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_page.c)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DPAGE=${page}/report.html -DSTYLE=${page}/report.css
    "-DSCRIPTS=${scripts}" -DOUT=${embedded} -P ${embed}
  DEPENDS ${page}/report.html ${page}/report.css ${scripts} ${embed}
  COMMENT "Embedding the report's page"
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(analysis STATIC ${sources} ${embedded})
target_link_libraries(analysis PUBLIC merge m)
