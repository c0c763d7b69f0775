/* gpuagent --daemon: traces the jobs of one host that gpuagent did not launch, such as pods. */
#ifndef AGENT_DAEMON_DAEMON_H
#define AGENT_DAEMON_DAEMON_H

#define DAEMON_ARGUMENT "--daemon"

/* argv[0] is DAEMON_ARGUMENT. Returns the exit status. */
int daemon_main(int argc, char **argv);

#endif
