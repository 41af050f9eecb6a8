package rendezvous

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/plugin/etcdproc"
	"github.com/gorun-hpc/gorun/launcher/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	etcdPort = 2379
	// defaultReadTimeout is far below torchrun's, since a request that hangs holds up the renewal of the lease.
	defaultReadTimeout = 5 * time.Second
)

// etcdSettings are what the flags say about etcd.
type etcdSettings struct {
	config       etcdproc.Config
	passwordFile string
	// folder begins all of the job's keys.
	folder string
}

// readEtcdSettings takes the keys of both of torchrun's backends for etcd.
func readEtcdSettings(spec *job.Spec) (*etcdSettings, error) {
	r, conf := spec.Rendezvous, spec.Rendezvous.Conf
	if r.ID == "" {
		return nil, errors.New("etcd serves many jobs, so it needs --rdzv-id: give all nodes of this job " +
			"a name that no other job has")
	}
	s := &etcdSettings{
		config: etcdproc.Config{
			Dir: string(spec.Dir), CACert: cmp.Or(conf["cacert"], conf["ca_cert"]),
			Cert: cmp.Or(conf["cert"], conf["ssl_cert"]), Key: cmp.Or(conf["key"], conf["ssl_cert_key"]),
			User: cmp.Or(conf["user"], conf["username"]), Password: conf["password"], Timeout: defaultReadTimeout,
		},
		passwordFile: conf["password_file"],
		folder:       strings.TrimSuffix(conf["etcd_prefix"], "/") + "/gorun/" + url.PathEscape(r.ID) + "/",
	}
	c := &s.config
	c.Key = cmp.Or(c.Key, c.Cert) // as for torchrun, one file may hold both
	if text := conf["read_timeout"]; text != "" {
		limit, err := env.ParseDuration(text)
		if err != nil || limit <= 0 {
			return nil, fmt.Errorf("--rdzv-conf read_timeout=%s: want a time such as 5s", text)
		}
		c.Timeout = limit
	}
	switch hasPassword := c.Password != "" || s.passwordFile != ""; {
	case c.Password != "" && s.passwordFile != "":
		return nil, errors.New("--rdzv-conf has both password and password_file: drop one of them")
	case hasPassword != (c.User != ""):
		return nil, errors.New("--rdzv-conf: a login to etcd needs both user and either password_file or password")
	case c.Key != "" && c.Cert == "":
		return nil, errors.New("--rdzv-conf has a key without its certificate: add cert=FILE")
	}
	var err error
	c.Endpoints, err = etcdEndpoints(cmp.Or(r.Endpoint, "localhost"), conf["protocol"], c.CACert != "" || c.Cert != "")
	return s, err
}

// etcdEndpoints turns a list of [PROTOCOL://]HOST[:PORT] into URLs. Certificates are never ignored.
func etcdEndpoints(list, protocol string, certified bool) ([]string, error) {
	protocol = strings.ToLower(strings.TrimSpace(protocol))
	if strings.Contains(list, "@") {
		return nil, errors.New("--rdzv-endpoint takes no login: give user and password_file in --rdzv-conf")
	}
	var endpoints []string
	for item := range strings.FieldsFuncSeq(list, func(c rune) bool { return c == ',' || c == ' ' }) {
		if scheme, rest, found := strings.Cut(item, "://"); found {
			if protocol, item = cmp.Or(protocol, scheme), strings.TrimSuffix(rest, "/"); protocol != scheme {
				return nil, fmt.Errorf("--rdzv-endpoint and --rdzv-conf name both %s and %s: use one", protocol, scheme)
			}
		}
		host, port, err := splitEndpoint(item, etcdPort)
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, net.JoinHostPort(host, strconv.Itoa(port)))
	}
	switch {
	case endpoints == nil:
		return nil, fmt.Errorf("--rdzv-endpoint %q names no host", list)
	case protocol == "" && certified:
		protocol = "https"
	case protocol == "http" && certified:
		return nil, errors.New("--rdzv-conf names certificates, which http does not use: write protocol=https")
	case protocol != "" && protocol != "http" && protocol != "https":
		return nil, fmt.Errorf("--rdzv-conf protocol=%s: want http or https", protocol)
	}
	for i := range endpoints {
		endpoints[i] = cmp.Or(protocol, "http") + "://" + endpoints[i]
	}
	return endpoints, nil
}

func (s *etcdSettings) String() string { return "etcd at " + strings.Join(s.config.Endpoints, ",") }

// readPassword takes the first line of password_file, if that is given.
func (s *etcdSettings) readPassword() error {
	path := s.passwordFile
	if path == "" {
		return nil
	} else if !filepath.IsAbs(path) {
		path = filepath.Join(s.config.Dir, path)
	}
	lines, err := textfile.Lines(path, 1<<20)
	if err != nil {
		return job.Usagef("--rdzv-conf password_file: %w", err)
	}
	if s.config.Password = lines[0]; s.config.Password == "" {
		return job.Usagef("--rdzv-conf password_file: the first line of %s is empty: write the password there", path)
	}
	return nil
}

// HidePassword takes etcd's password out of a Spec, so that it reaches no child, plan or report.
func HidePassword(spec *job.Spec) {
	if r := &spec.Rendezvous; r.Conf["password"] != "" {
		r.Conf = maps.Clone(r.Conf)
		delete(r.Conf, "password")
	}
	const variable = "PET_RDZV_CONF"
	if strings.Contains(spec.Environ.Getenv(variable), "password=") {
		spec.Environ = slices.DeleteFunc(slices.Clone(spec.Environ), func(pair string) bool {
			return strings.HasPrefix(pair, variable+"=")
		})
	}
}
