// Compiles its standard input with the real hiprtc, for a named GPU, so that it needs no device.
#include <hip/hiprtc.h>
#include <stdio.h>

static char source[1 << 16], messages[1 << 20];

int main(void) {
	const char *options[] = {"-O3", "-ffp-contract=off", "--gpu-architecture=gfx90a"};
	hiprtcProgram program;
	if (!fread(source, 1, sizeof source - 1, stdin) || hiprtcCreateProgram(&program, source, "reduce.hip", 0, NULL, NULL))
		return 2;
	if (hiprtcCompileProgram(program, 3, options) == HIPRTC_SUCCESS)
		return 0;
	size_t size;
	if (!hiprtcGetProgramLogSize(program, &size) && size < sizeof messages && !hiprtcGetProgramLog(program, messages))
		fputs(messages, stderr);
	return 1;
}
