// An MPI program that uses dynamic processes. Its first argument picks what it does.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *self;

// meet has both sides of an intercommunicator talk. The first rank of the low side prints what each rank is: its
// rank and size in its own world, its program number and its node.
static void meet(const char *title, MPI_Comm inter, int high) {
	MPI_Comm all;
	int rank, size, mine[4], *app, found;
	MPI_Intercomm_merge(inter, high, &all);
	MPI_Comm_rank(all, &rank);
	MPI_Comm_size(all, &size);
	MPI_Comm_rank(MPI_COMM_WORLD, &mine[0]);
	MPI_Comm_size(MPI_COMM_WORLD, &mine[1]);
	MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &found);
	mine[2] = found ? *app : -1;
	mine[3] = atoi(getenv("GORUN_NODE_RANK"));
	int ranks[size][4];
	MPI_Allgather(mine, 4, MPI_INT, ranks, 4, MPI_INT, all);
	if (rank == 0) {
		printf("%s:", title);
		for (int i = 0; i < size; i++) printf(" %d/%d,p%d,n%d", ranks[i][0], ranks[i][1], ranks[i][2], ranks[i][3]);
		printf("\n");
		fflush(stdout);
	}
	MPI_Comm_free(&all);
	MPI_Comm_disconnect(&inter);
}

// spawn starts count ranks that do what argv says, with an info key and value if those are not NULL.
static MPI_Comm spawn(char *command, int count, char **argv, const char *key, const char *value) {
	MPI_Info info;
	MPI_Comm inter;
	MPI_Info_create(&info);
	if (key) MPI_Info_set(info, key, value);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	if (MPI_Comm_spawn(command, argv, count, info, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE) != MPI_SUCCESS) {
		inter = MPI_COMM_NULL;
	}
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
	MPI_Info_free(&info);
	return inter;
}

static void spawn_two_programs(void) {
	char *commands[] = {self, self}, *child[] = {"child", NULL}, *quoted[] = {"echo", "a b=$c", NULL};
	char **argvs[] = {child, quoted};
	MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};
	MPI_Comm inter;
	MPI_Comm_spawn_multiple(2, commands, argvs, (int[]){1, 1}, infos, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
	meet("multiple", inter, 0);
}

// recover makes calls that must fail, and then one that works.
static void recover(void) {
	char *child[] = {"child", NULL};
	int failed = spawn("/no/such/program", 1, child, NULL, NULL) == MPI_COMM_NULL;
	failed += spawn(self, 1, child, "host", "stranger") == MPI_COMM_NULL;
	printf("%d calls failed\n", failed);
	meet("spawn", spawn(self, 1, child, NULL, NULL), 0);
}

static void serve(void) {
	char port[MPI_MAX_PORT_NAME];
	MPI_Comm inter;
	MPI_Open_port(MPI_INFO_NULL, port);
	MPI_Publish_name("service", MPI_INFO_NULL, port);
	MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter);
	MPI_Unpublish_name("service", MPI_INFO_NULL, port);
	meet("connect", inter, 0);
	MPI_Close_port(port);
}

static void call(void) {
	char port[MPI_MAX_PORT_NAME];
	MPI_Comm inter;
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
	while (MPI_Lookup_name("service", MPI_INFO_NULL, port) != MPI_SUCCESS) usleep(50000);
	MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter);
	meet("connect", inter, 1);
	if (MPI_Lookup_name("service", MPI_INFO_NULL, port) != MPI_SUCCESS) printf("the name is gone\n");
}

#ifdef MPI_SESSION_NULL
static void use_session(void) {
	MPI_Session session;
	MPI_Group group;
	MPI_Comm comm;
	int rank, sum;
	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
	for (int i = 0; i < 20; i++) { // each makes and ends a group in the PMIx server
		MPI_Comm_create_from_group(group, "brief", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
		MPI_Comm_free(&comm);
	}
	MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
	MPI_Comm_rank(comm, &rank);
	MPI_Allreduce(&(int){rank + 1}, &sum, 1, MPI_INT, MPI_SUM, comm);
	printf("session: %d\n", sum);
	MPI_Comm_free(&comm);
	MPI_Group_free(&group);
	MPI_Session_finalize(&session);
}
#endif

static __attribute__((noinline)) void stay_for_good(void) {
	if (system("sleep 600 & echo $GORUN_JOB_ID >staying") != 0) exit(99);
	for (;;) pause();
}

int main(int argc, char **argv) {
	const char *mode = argv[1];
	self = argv[0];
#ifdef MPI_SESSION_NULL
	if (!strcmp(mode, "session")) return use_session(), 0;
#endif
	MPI_Comm parent;
	int *universe, found;
	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&parent);
	if (parent != MPI_COMM_NULL) meet("", parent, 1);

	// spawn COUNT KEY VALUE ARGUMENTS..., where KEY may be -
	if (!strcmp(mode, "spawn")) {
		meet("spawn", spawn(self, atoi(argv[2]), argv + 5, strcmp(argv[3], "-") ? argv[3] : NULL, argv[4]), 0);
	}
	if (!strcmp(mode, "universe")) {
		MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
		printf("universe: %d in %s\n", found ? *universe : -1, getcwd(NULL, 0));
	}
	if (!strcmp(mode, "multiple")) spawn_two_programs();
	if (!strcmp(mode, "plain")) spawn("true", 1, MPI_ARGV_NULL, NULL, NULL);
	if (!strcmp(mode, "recover")) recover();
	if (!strcmp(mode, "serve")) serve();
	if (!strcmp(mode, "call")) call();
	if (!strcmp(mode, "echo")) puts(argv[2]);
	if (!strcmp(mode, "exit")) exit(atoi(argv[2]));
	if (!strcmp(mode, "stay")) stay_for_good();
	MPI_Finalize();
	return 0;
}
