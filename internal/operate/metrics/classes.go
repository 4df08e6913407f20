package metrics

import (
	"cmp"
	"slices"

	"github.com/weir/weir/internal/operate/admin"
)

// topClasses is how many of a tenant's classes have series. Producers name classes, so nothing else bounds them.
const topClasses = 5

var (
	tenantClasses = gauge("weir_tenant_classes_waiting", "The tenant's classes that have waiting messages.", "tenant")
	tenantCrowded = gauge("weir_tenant_classes_crowded", "1 if the tenant has lately had so many active classes that some shared a lane.", "tenant")

	classWaitingOn = gauge("weir_class_waiting_on", "Always 1. The label says what the class's next message waits for.", "tenant", "class", "reason")
	classReceived  = counter("weir_class_messages_received_total", "The class's messages that reached its lane.", "tenant", "class")
	classDelivered = counter("weir_class_messages_delivered_total", "The class's messages that the sink took.", "tenant", "class")
	classDead      = counter("weir_class_messages_dead_total", "The class's messages that became dead letters.", "tenant", "class")
	classBacklog   = gauge("weir_class_backlog_messages", "The class's messages in the delay log.", "tenant", "class")
	classOldest    = gauge("weir_class_oldest_seconds", "The age of the class's oldest waiting message.", "tenant", "class")
)

// classCensus is what is kept of one tenant's classes.
type classCensus struct {
	tenant  string
	waiting int64
	crowded bool
	top     []admin.Class
}

// takeClasses moves the classes out of t. A priority ranks first, since such a class matters even while it is quiet.
func takeClasses(t *admin.Tenant) classCensus {
	c := classCensus{tenant: t.Tenant, crowded: t.Crowded}
	for i := range t.Classes {
		c.waiting += min(t.Classes[i].Waiting(), 1)
	}
	slices.SortStableFunc(t.Classes, func(a, b admin.Class) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(b.Backlog, a.Backlog), cmp.Compare(b.Received, a.Received))
	})
	c.top, t.Classes = slices.Clone(t.Classes[:min(len(t.Classes), topClasses)]), nil
	return c
}

func (c classCensus) report(out *samples) {
	out.count(tenantClasses, c.waiting, c.tenant)
	out.add(tenantCrowded, truth(c.crowded), c.tenant)
	for _, class := range c.top {
		out.add(classWaitingOn, 1, c.tenant, class.Class, string(class.WaitingOn))
		out.count(classReceived, class.Received, c.tenant, class.Class)
		out.count(classDelivered, class.Delivered, c.tenant, class.Class)
		out.count(classDead, class.Dead, c.tenant, class.Class)
		out.count(classBacklog, class.Backlog, c.tenant, class.Class)
		out.add(classOldest, class.OldestSeconds, c.tenant, class.Class)
		reportQuotas(out, classRemaining, classResets, class.Limits, c.tenant, class.Class)
	}
}
