package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/schollz/progressbar/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/paceline-go/paceline/internal/admin"
)

// console is standard error: for a person on a terminal, and JSON logs anywhere else.
type console struct {
	log      *zap.Logger
	terminal bool
}

func newConsole(level string) *console {
	logging.Disable() // go-redis would write its own lines; its errors reach our log
	c := &console{terminal: term.IsTerminal(int(os.Stderr.Fd()))}
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime, format.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(format)
	if c.terminal {
		// Each line first wipes the progress bar.
		format.EncodeTime, format.EncodeLevel = zapcore.TimeEncoderOfLayout("\r\x1b[K"+time.TimeOnly), zapcore.CapitalColorLevelEncoder
		encoder = zapcore.NewConsoleEncoder(format)
	}
	least, _ := zapcore.ParseLevel(level) // the flag takes only these
	core := zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), least)
	c.log = zap.New(zapcore.NewSamplerWithOptions(core, 10*time.Second, 10, 1000))
	return c
}

// live returns where to draw what is redrawn.
func (c *console) live() io.Writer {
	if c.terminal {
		return os.Stderr
	}
	return io.Discard
}

// showProgress draws a bar until ctx ends.
func (c *console) showProgress(ctx context.Context, monitor *admin.Monitor) {
	newBar := func(total int64) *progressbar.ProgressBar {
		return progressbar.NewOptions64(total, progressbar.OptionSetWriter(c.live()), progressbar.OptionShowCount(), progressbar.OptionShowIts(),
			progressbar.OptionSetItsString("events"), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionSetWidth(24))
	}
	bar := newBar(-1) // until the backlog is known
	defer fmt.Fprint(c.live(), "\r\x1b[K")
	for tick, sized := time.Tick(200*time.Millisecond), false; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		var finished, left int64
		known := true
		for _, p := range monitor.Report().Pipelines {
			if finished += p.Done + p.Dead + p.Replaced; p.Backlog != nil {
				left += *p.Backlog
			} else {
				known = false
			}
		}
		if known && !sized && left > 0 {
			sized, bar = true, newBar(finished+left)
		}
		_ = bar.Set64(finished)
	}
}
