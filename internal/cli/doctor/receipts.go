package doctor

import (
	"context"
	"regexp"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/finding"
)

// sinkVariable does not match the longer names, such as WEIR_SINK_DATABASE_URL, which serve receipts too.
var sinkVariable = regexp.MustCompile(`\bWEIR_SINK\b`)

// inspectReceipts checks their destination as the sink that it is.
func inspectReceipts(ctx context.Context, s *settings.Settings, r finding.Report) {
	asSink := *s
	asSink.Sink = s.Receipts
	inspectSink(ctx, &asSink, func(f finding.Finding) {
		f.Fix = sinkVariable.ReplaceAllLiteralString(f.Fix, "WEIR_RECEIPTS")
		r(f)
	})
}
