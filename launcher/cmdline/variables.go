package cmdline

import (
	"errors"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// flagVariables are the peers' variables, other than PET_* and those for placement, that stand for a flag.
var flagVariables = []struct {
	name, flag string
	notFor     job.Style
}{
	{"MPIEXEC_TIMEOUT", "--timeout", job.StyleTorchrun},
	{"MPIEXEC_UNIVERSE_SIZE", "-usize", job.StyleTorchrun},
	{"TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "--grace", job.StyleMpirun},
	{"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE", "--log-line-prefix-template", job.StyleMpirun},
}

// hydraVariables gives the flag that each of Hydra's variables stands for.
var hydraVariables = map[string]string{
	"HYDRA_BINDING":   "--bind-to",
	"HYDRA_MAPPING":   "--map-by",
	"HYDRA_MEMBIND":   "-membind",
	"HYDRA_IFACE":     "--interface",
	"HYDRA_LAUNCHER":  "-launcher",
	"HYDRA_BOOTSTRAP": "-launcher",
}

// readVariables applies the variables that give flags their defaults, but for those of [parser.readMPIVariables].
func (p *parser) readVariables() error {
	environ := p.spec.Environ
	p.spec.Torch.Interpreter = environ.Getenv("PYTHON_EXEC")
	for _, v := range flagVariables {
		if v.notFor != p.named {
			if err := p.applyVariable(v.name, byVariable, p.asDefault(v.flag)); err != nil {
				return err
			}
		}
	}
	// PET_* that reach a rank were meant for the job around it.
	if p.named == job.StyleMpirun || p.named == "" && environ.Getenv(env.VarJobID) != "" {
		return nil
	}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		rest, isPET := strings.CutPrefix(name, "PET_")
		if !isPET || value == "" {
			continue
		}
		if f := p.flagNamed(strings.ToLower(rest)); f != nil && petVariable(f) == name {
			p.placedAsTorchrun = true
			if err := p.applyVariable(name, byPET, p.asDefault(f.name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// petVariable returns the variable from which torchrun takes a flag's default, if any.
func petVariable(f *flag) string {
	if f.peers&torchrun == 0 || f.noPET {
		return ""
	}
	return "PET_" + strings.ToUpper(strings.ReplaceAll(key(f.name()), "-", "_"))
}

// readMPIVariables applies the variables of Open MPI's and Hydra's launchers. It waits for the first
// program's flags, which choose the style. Variables that reach a rank were meant for the job around it.
func (p *parser) readMPIVariables() error {
	environ := p.spec.Environ
	rankVariables := []string{env.VarJobID, "OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"}
	inRank := slices.ContainsFunc(rankVariables, func(name string) bool { return environ.Getenv(name) != "" })
	if inRank || p.style() == job.StyleTorchrun {
		return nil
	}
	for _, pair := range environ {
		name, _, _ := strings.Cut(pair, "=")
		if set := p.mpiVariable(name); set != nil {
			if err := p.applyVariable(name, byVariable, set); err != nil {
				return err
			}
		}
	}
	return nil
}

// mpiVariable returns what acts on a variable's value, or nil if the command line has no use for it.
func (p *parser) mpiVariable(name string) func(value string) error {
	if flag, found := hydraVariables[name]; found {
		return p.asDefault(flag)
	}
	switch name {
	case "HYDRA_ENV":
		return func(value string) error {
			if value != "all" && value != "none" {
				return errors.New("want all or none")
			}
			return assign(p, &p.common.Bare, value == "none")
		}
	case "HYDRA_CONFIG_FILE":
		return func(string) error {
			return errors.New("a file of default flags is not supported: unset the variable, and give the flags")
		}
	}
	mcaKey, isMCA := strings.CutPrefix(name, "OMPI_MCA_")
	if !isMCA {
		mcaKey, isMCA = strings.CutPrefix(name, "PRTE_MCA_")
	}
	switch flag := mcaFlag(mcaKey); {
	case !isMCA || flag == "--default-hostfile": // the choice of nodes weighs that one against the scheduler's
		return nil
	case flag != "":
		return p.asDefault(flag)
	case steersPlacement(mcaKey) || mcaKey == "mca_base_env_list":
		return func(value string) error { return p.setMCA(mcaKey, value) }
	}
	return nil
}

// asDefault returns what applies a variable's value as that of a flag, unless the flag itself was given.
func (p *parser) asDefault(name string) func(value string) error {
	return func(value string) error {
		f := p.flagNamed(name)
		if p.typed[f] {
			return nil
		}
		return p.applyText(f, []string{value})
	}
}

func (p *parser) applyVariable(name string, rank precedence, set func(value string) error) error {
	value := p.spec.Environ.Getenv(name)
	if value == "" {
		return nil
	}
	p.source = source{name, name + "=" + shown([]string{value})[0], rank}
	if err := set(value); err != nil {
		return job.Usagef("%s: %w", p.source.text, err)
	}
	return nil
}
