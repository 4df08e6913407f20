package kafkawire

import (
	"errors"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
)

func TestALaggingLeaderIsNamedInWords(t *testing.T) {
	err := Code(int16(kafka.OffsetNotAvailable))
	if !errors.Is(err, kafka.OffsetNotAvailable) || !Passing(err) || !strings.Contains(err.Error(), "new leader") {
		t.Errorf("got %q", err)
	}
}
