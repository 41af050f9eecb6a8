package job

// Map makes a job run its program once for each line of its input, as gorun map does. Its ranks are slots,
// each of which runs one task at a time.
type Map struct {
	// Retries is how often a task that fails is run again.
	Retries int
	// Results names the file that records each task's outcome. Tasks that it shows to have succeeded are skipped.
	Results string
}
