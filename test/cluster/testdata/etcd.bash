# Jobs that meet through etcd, and outlive any of their nodes.
# shellcheck shell=bash disable=SC2016,SC2154

# shellcheck source=test/cluster/testdata/etcdlib.bash
source "$DATA/etcdlib.bash"

test_hosts_are_killed_and_preempted() {
	start_etcd
	for node in n1 n2 n3; do join $node 1:3 --max-restarts 2; done
	formed 3 0
	local first second
	first=$(<host)
	kill -KILL "${pid_of[$first]}" "$(<"agent.$first")"
	formed 2 1
	second=$(<host)
	kill -TERM "${pid_of[$second]}"
	ends "$second" 143
	formed 1 2
	run 0 on "$(<host)" gorun status "$(head -1 ids)"
	says out " $first +host $first, the job's coordinator, was lost"
	says out " $second +host $second, the job's coordinator, was told to end"
	succeeds "$(<host)"
	says report.json '^  "restarts": 2,'
	says report.json "\"failed_host\": \"$first\""
}

test_restarts_run_out_and_the_name_is_used_again() {
	start_etcd
	for node in n1 n2; do join $node 1:2; done
	formed 2 0
	kill -TERM "${pid_of[$(<host)]}"
	for node in n1 n2; do ends $node 143; done
	rm ids seen.*
	for node in n1 n2; do join $node 1:2; done
	formed 2 0
	succeeds n1 n2
}

test_etcd_restarts() {
	start_etcd
	for node in n1 n2; do join $node 1:2 --max-restarts 1; done
	formed 2 0
	stop_etcd
	local member
	member=$(others n1 n2)
	kill -KILL "${pid_of[$member]}"
	await grep -q 'waiting for etcd' "err.$(<host)"
	start_etcd
	formed 1 1
	succeeds "$(<host)"
}

test_unhealthy_host_hands_over() {
	start_etcd
	join n1 1:2 --health-check 'echo no GPU; false' --verbose
	await grep -q 'coordinates the job' err.n1
	join n2 1:2
	ends n1 125
	says err.n1 'no GPU'
	join n3 1:2
	formed 2 0
	succeeds n2 n3
}

test_tls_and_password() {
	need openssl
	need etcdctl
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
		-subj /CN=etcd -addext subjectAltName=IP:10.61.0.254 2>/dev/null
	SCHEME=https start_etcd --cert-file cert.pem --key-file key.pem --trusted-ca-file cert.pem --client-cert-auth \
		--bcrypt-cost 4
	local ctl=(etcdctl --endpoints "https://$ETCD" --cacert cert.pem --cert cert.pem --key key.pem)
	await "${ctl[@]}" user add root:se5ame >/dev/null
	"${ctl[@]}" auth enable >/dev/null
	local job=(gorun --nnodes 1:2 --rdzv-backend etcd-v2 --rdzv-endpoint "$ETCD" --rdzv-id job --no-python)
	local conf=last_call_timeout=0,protocol=https,ssl_cert=cert.pem,ssl_cert_key=key.pem,user=root
	run 2 "${job[@]}" --rdzv-conf $conf,password=se5ame true
	says err 'certificate signed by unknown authority'
	conf+=,ca_cert=cert.pem
	run 2 "${job[@]}" --rdzv-conf $conf,password=wrong true
	says err 'invalid user ID or password'
	printf '\xef\xbb\xbfse5ame\r\n' >password
	run 0 "${job[@]}" --rdzv-conf $conf,password_file=password true
	# The rank shows the arguments and variables of all that gorun has started.
	run 0 env PET_RDZV_CONF=$conf,password=se5ame "${job[@]}" --verbose --report report.json sh -c '
		keeper=$(ps -o ppid= $PPID)
		for pid in $$ $PPID $(ps -o pid= --ppid $(ps -o ppid= $keeper)); do cat /proc/$pid/cmdline /proc/$pid/environ; done'
	says out gorun-etcd
	! grep -a se5ame out err report.json || fail "the password has leaked"
}

test_mistakes() {
	local job=(gorun --nnodes 2 --rdzv-backend etcd --rdzv-endpoint "$ETCD" --no-python)
	run 2 "${job[@]}" true
	says err 'needs --rdzv-id'
	run 2 "${job[@]}" --rdzv-id job --rdzv-conf cacert=absent.pem true
	says err 'absent.pem: no such file'
	run 124 "${job[@]}" --rdzv-id job --rdzv-conf join_timeout=0.1 true
	says err "etcd at http://$ETCD has not answered within 100ms"
}
