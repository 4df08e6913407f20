// Package kafka runs the built binary on three brokers of Apache Kafka, with replication 3.
//
// Starting them is slow, so all tests are subtests of one that does it:
//
//	go test ./integration/kafka -run 'Kafka/./Quota'
package kafka

import (
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// atOnce is how many tests share the sound cluster at a time. They mostly wait.
const atOnce = 6

func TestKafka(t *testing.T) {
	c := startCluster(t)
	t.Run("sound", func(t *testing.T) {
		turns := make(chan struct{}, atOnce)
		var running sync.WaitGroup
		// The longest come first.
		for _, test := range []func(*testing.T, *cluster){
			fetchQuotaIsWaitedOut, produceQuotaIsWaitedOut, documentedACLsAreExact, javaProducerFeedsAndLagToolReads,
			clientCredentialsOutlastTokens, tokenFileIsReadAgain, scramOutlastsSessions, idleWorkersAreQuiet,
			sinkIgnoresProduceThatLandsAfterTimeOut, sinkIgnoresProduceThatLandsAfterHangUp, sinkRepeatsNothingForLostAnswer,
			oldFormatStopsOnlyItsPartition, sessionTimeOutIsNotTheLease, foreignMemberIsNamed, sinkOnAnotherCluster,
			clientCertificateSignsIn, sinkLoadsOnlyItsOwnMetadata, sinkBatchesDifferentKeys, sinkTakesLargeRecord,
			sinkKeepsRecordTime, refusedSegmentBytesIsLeftOut, ownTopicsFollowSettings, clientIDAndRackReachBroker,
		} {
			turns <- struct{}{}
			running.Go(func() {
				t.Run(nameOf(test), func(t *testing.T) { test(t, c.lend(t)) })
				<-turns
			})
		}
		running.Wait()
	})
	t.Run("failing", func(t *testing.T) {
		share(t, c, []func(*cluster){(*cluster).stallLaggard, (*cluster).killVictim},
			intakeFollowsMovedLeader, intakeLeavesStalledReplicaOfItsRack, trimCountsWithoutStalledReplica,
			anyKnownBrokerServes, slowFailoverCausesNoRebalance,
			uncleanElectionToShorterLog, uncleanElectionToRefilledLog, uncleanElectionUnderStoppedPool)
	})
}

// share runs tests side by side, so that the cluster suffers each fault once for all of them.
// A test calls next when it is ready for the next fault, which strikes once all are ready or have ended.
func share(t *testing.T, c *cluster, faults []func(*cluster), tests ...func(t *testing.T, c *cluster, next func())) {
	ready, struck := make([]sync.WaitGroup, len(faults)), make([]chan struct{}, len(faults))
	for i := range faults {
		ready[i].Add(len(tests))
		struck[i] = make(chan struct{})
	}
	wanted := make([]atomic.Bool, len(faults)) // none is if -run has left the tests out
	abandoned := make(chan struct{})
	var running sync.WaitGroup
	for _, test := range tests {
		running.Go(func() {
			reached := 0
			t.Run(nameOf(test), func(t *testing.T) {
				test(t, c.lend(t), func() {
					i := reached
					reached++
					wanted[i].Store(true)
					ready[i].Done()
					select {
					case <-struck[i]:
					case <-abandoned:
						t.Fatal("the fault could not be dealt")
					}
				})
			})
			for i := reached; i < len(faults); i++ {
				ready[i].Done()
			}
		})
	}
	defer running.Wait()
	dealt := false
	defer func() {
		if !dealt {
			close(abandoned)
		}
	}()
	own := c.lend(t)
	for i, fault := range faults {
		ready[i].Wait()
		if wanted[i].Load() {
			fault(own)
		}
		close(struck[i])
	}
	dealt = true
}

func nameOf[F any](test F) string {
	name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
	name = name[strings.LastIndex(name, ".")+1:]
	return strings.ToUpper(name[:1]) + name[1:]
}
