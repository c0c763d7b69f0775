# Writes the manual pages and bash completion of both programs, by asking each command for its own.
#
#   cmake -DBIN=DIR -DSHARE=DIR -DVERSION=X -P manuals.cmake

cmake_minimum_required(VERSION 3.18)

function(ask out program)
  execute_process(COMMAND ${BIN}/${program} ${ARGN} OUTPUT_VARIABLE text RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    string(JOIN " " command ${program} ${ARGN})
    message(FATAL_ERROR "'${command}' failed; a command must give its words to options_parse()")
  endif()
  set(${out} "${text}" PARENT_SCOPE)
endfunction()

function(page_name out program word)
  string(REGEX REPLACE "-+" "-" name "${program}-${word}")
  string(REGEX REPLACE "-$" "" name ${name})
  set(${out} ${name} PARENT_SCOPE)
endfunction()

function(write_page program word summary ending)
  page_name(name ${program} "${word}")
  string(TOUPPER ${name} title)
  ask(sections ${program} ${word} --help=man)
  file(WRITE ${SHARE}/man/man1/${name}.1
       ".TH ${title} 1 \"\" \"clustertrace ${VERSION}\" \"clustertrace manual\"\n.nh\n.ad l\n"
       ".SH NAME\n${name} \\- ${summary}\n${sections}${ending}")
endfunction()

# Each further argument is a command's word, and summary_of_WORD describes it.
function(write_program program summary status other)
  ask(arms ${program} --help=bash)
  set(commands "")
  foreach(word ${ARGN})
    write_page(${program} ${word} "${summary_of_${word}}" ".SH SEE ALSO\n.BR ${program} (1)\n")
    page_name(name ${program} ${word})
    string(APPEND commands ".TP\n.BR ${name} (1)\n${summary_of_${word}}\n")
    ask(arm ${program} ${word} --help=bash)
    string(APPEND arms "${arm}")
  endforeach()
  write_page(${program} "" "${summary}"
             ".SH COMMANDS\n${commands}.SH EXIT STATUS\n${status}\n.SH SEE ALSO\n.BR ${other} (1)\n")
  string(JOIN " " words ${ARGN})
  configure_file(${CMAKE_CURRENT_LIST_DIR}/completion.bash.in
                 ${SHARE}/bash-completion/completions/${program} @ONLY)
endfunction()

# The page of a command that has gone must go too.
file(REMOVE_RECURSE ${SHARE}/man ${SHARE}/bash-completion)

ask(help collector --help)
string(REGEX MATCH "\nCommands[^\n]*(\n  [^\n]+)+" listing "${help}")
string(REGEX MATCHALL "\n  [^ ]+" words "${listing}")
list(TRANSFORM words STRIP)
if(NOT words)
  message(FATAL_ERROR "'collector --help' lists no commands")
endif()
foreach(word ${words})
  string(REGEX MATCH "\n  ${word} +([^\n]+)" line "${listing}")
  set(summary_of_${word} "${CMAKE_MATCH_1}")
endforeach()
write_program(collector "Collects the trace of a job, and answers from it"
              "0 when done, 1 after a failure, and 2 after wrong usage." gpuagent ${words})

set(summary_of_--daemon "Traces the jobs of a host that gpuagent does not launch")
write_program(gpuagent "Traces one rank of a GPU training job"
              "That of the command; 2 after wrong usage." collector --daemon)
