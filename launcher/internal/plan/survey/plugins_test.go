package survey

import (
	"os"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
)

func TestPluginStartsOnlyWhereANeedIsMet(t *testing.T) {
	dir := t.TempDir()
	plugin, visible := loader.Plugin{Path: dir + "/gorun-plugin-acme"}, []discover.Set{{Vendor: discover.AMD}}
	if !mayServe(plugin, nil) {
		t.Error("a plugin that lists no needs is not asked")
	}
	for needs, want := range map[string]bool{
		"": false, "ascend\n": false, "nvidia amd\n": true, "\ufeffAMD\r\n": true,
		dir + "/gorun-*": true, dir + "/none*": false, "*": false,
	} {
		if err := os.WriteFile(plugin.Path+NeedsSuffix, []byte(needs), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := mayServe(plugin, visible); got != want {
			t.Errorf("%q: got %t", needs, got)
		}
	}
}
