package rankenv

import (
	"maps"
	"os"
)

// VarLogin is set for an agent that ssh has started. Its value is the user that the host's entry names, if any.
const VarLogin = "GORUN_LOGIN"

// perAccount describe one user's account.
var perAccount = names{
	"HOME", "USER", "LOGNAME", "SHELL", "MAIL", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
}

// addLogin fills in what the login of an agent has set, and v lacks. The account's
// variables are the login's if it is another user's, or if the node lacks v's home.
func (v variables) addLogin(login variables) {
	named, overSSH := login[VarLogin]
	if !overSSH {
		return
	}
	_, err := os.Stat(v["HOME"])
	switch user := v["USER"]; {
	case named != "" && named != user, user != "" && login["USER"] != "" && login["USER"] != user:
		v.drop(perAccount)
	case err != nil:
		delete(v, "HOME")
	}
	login = maps.Clone(login)
	login.drop(names{VarLogin, "GORUN_COPY_DIR"})
	for name, value := range login {
		v.setDefault(name, value)
	}
}
