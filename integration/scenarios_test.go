package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

// awaitWaiting waits until the demo's view shows the tenant with a backlog, for that cause.
func (d *demoProcess) awaitWaiting(tenant, cause string) {
	d.t.Helper()
	d.await(`\n` + tenant + ` .*/s +[1-9][\d,]* .* ` + cause + ` `)
}

// sendOwn publishes as the demo suggests.
func (d *demoProcess) sendOwn() {
	d.t.Helper()
	shellOutput(d.t, nil, d.await(`Send your own: +(.+)\n`))
	d.await(`Your message arrived at \S+ for me`)
}

func TestTheWebhooksScenario(t *testing.T) {
	t.Parallel()
	d := startDemo(t, nil, "--scenario=webhooks")
	d.sendOwn()
	for tenant, cause := range map[string]string{"megacorp": "limit", "globex": "sink", "initech": "pause", "hooli": "url"} {
		d.awaitWaiting(tenant, cause)
	}
	shellOutput(t, nil, d.await(`Mend a URL: +(.+)\n`))
	d.await(`\nglobex +50/s +[1-9]`)
	d.interrupt()
	for _, tally := range []string{`acme +[1-9]\S* +0`, `me +1 +0`, `globex +[1-9]\S* +[1-9]\S*`, `initech +0 +[1-9]\S*`, `umbrella +0 +[1-9]\S*`} {
		d.await(`LONGEST WAIT(\n.+)*\n` + tally + ` `)
	}
}

func TestTheLLMScenario(t *testing.T) {
	t.Parallel()
	d := startDemo(t, nil, "--scenario=llm")
	conn, err := nats.Connect(d.await(`receipts: nats -s (\S+)`))
	rig.Must(t, err)
	defer conn.Close()
	receipts, err := conn.SubscribeSync("receipts.me")
	rig.Must(t, err)
	rig.Must(t, conn.Flush())
	d.sendOwn()
	receipt, err := receipts.NextMsg(rig.Patience())
	rig.Must(t, err)
	rig.Check(t, rig.Want(strings.Contains(string(receipt.Data), `"cost":116,`) && strings.Contains(string(receipt.Data), "A made-up answer."),
		"the receipt is %s", receipt.Data))

	d.awaitWaiting("megacorp", "shared-cap")
	d.awaitWaiting("hooli", "limit")
	shellOutput(t, nil, d.await(`Add a budget: +(.+)\n`))
	d.await(`\nhooli +1000000/day fixed delivered +[1-9]`)
	shellOutput(t, nil, d.await(`Add a budget: +(.+) limit set`)+" limit set --shared 500/s requests")
	d.awaitWaiting("acme", "sink")
	d.interrupt()
}

func TestTheSMSScenario(t *testing.T) {
	t.Parallel()
	d := startDemo(t, nil, "--scenario=sms")
	d.sendOwn()
	// The campaign has waited for seconds, and a code of the same tenant has just gone through in less than one.
	d.await(`\nmegacorp .* (campaign [1-9][\d.]*s, otp \d+ms|otp \d+ms, campaign [1-9][\d.]*s)`)
	shellOutput(t, nil, d.await(`Hold a class: +(.+)\n`))
	shown := d.await(`Hold a class: +(.+) tenant pause`) + " tenant show megacorp --json"
	rig.Await(t, "the campaign alone to be paused", func() error {
		var tenant admin.Tenant
		rig.Must(t, json.Unmarshal(shellOutput(t, nil, shown), &tenant))
		paused := slices.DeleteFunc(tenant.Classes, func(c admin.Class) bool { return c.WaitingOn != store.WaitingOnPause })
		return rig.Want(len(paused) == 1 && paused[0].Class == "campaign", "these are paused: %+v", paused)
	})
	d.interrupt()
	for _, tally := range []string{"megacorp +campaign", "megacorp +otp", "acme +otp", "me +otp"} {
		d.await(`LONGEST WAIT(\n.+)*\n` + tally + ` +[1-9]\S* +0 `)
	}
}
