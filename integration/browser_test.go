package integration

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/integration/internal/rig"
)

// browser uses a page by keyboard alone. A script error or a breach of the content policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
	// close ends the tab before the test does.
	close func()
}

func findChromium(t *testing.T) string {
	for _, name := range []string{os.Getenv("WEIR_TEST_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("this test needs Chromium: install it (apt-get install chromium), or set WEIR_TEST_CHROMIUM to its path")
	return ""
}

func openBrowser(t *testing.T, url string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)), chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(rig.Patience()), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root it does not start with one
	ctx, endProcess := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(endProcess)
	return openTab(ctx, t, url)
}

// newTab is a second operator's view of the same dashboard.
func (b *browser) newTab(address string) *browser {
	return openTab(b.ctx, b.t, evaluate[string](b, `location.origin + location.pathname`)+address)
}

func openTab(ctx context.Context, t *testing.T, url string) *browser {
	ctx, endTab := chromedp.NewContext(ctx)
	var watching sync.WaitGroup
	b := &browser{t, ctx, func() { endTab(); watching.Wait() }}
	t.Cleanup(b.close)
	rig.Must(t, chromedp.Do(ctx))

	console := chromedp.Console(ctx)
	watching.Go(func() {
		for m, err := range console {
			// The story has its refused requests, and checks what the page makes of each.
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == "error" && !strings.HasPrefix(m.Text, "Failed to load resource")) {
				t.Errorf("the browser's console has: %s", m.Text)
			}
		}
	})
	b.do(chromedp.Navigate(url))
	return b
}

func inBrowser[T any](b *browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience())
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b *browser) do(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := inBrowser(b, action)
	rig.Must(b.t, err)
}

// evaluate tries until the script does not throw, as it does while its element is missing.
func evaluate[T any](b *browser, script string) (value T) {
	b.t.Helper()
	rig.Await(b.t, script, func() (err error) {
		value, err = inBrowser(b, chromedp.Evaluate[T](script))
		return err
	})
	return value
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf(`document.querySelector(%q).innerText`, selector))
}

func (b *browser) awaitText(selector, want string) {
	b.t.Helper()
	rig.Await(b.t, fmt.Sprintf("%s to show %q", selector, want), func() error {
		got := b.text(selector)
		return rig.Want(strings.Contains(got, want), "it shows %q", got)
	})
}

// press focuses the first link or button whose text starts with label, and presses Enter.
func (b *browser) press(within, label string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].find(e => e.innerText.startsWith(%q)).focus(), true`, within+" :is(a, button)", label))
	b.do(chromedp.KeyEvent(kb.Enter))
}

// download presses a button, and returns the file that the browser then saves.
func (b *browser) download(within, label string) (content []byte) {
	b.t.Helper()
	dir := b.t.TempDir()
	_, err := chromedp.Call(b.ctx, cdpbrowser.SetDownloadBehavior,
		cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir})
	rig.Must(b.t, err)
	b.press(within, label)
	rig.Await(b.t, "the download", func() error {
		// A file has another ending until it is whole.
		files, err := filepath.Glob(filepath.Join(dir, "*.bin"))
		if err == nil && len(files) == 1 {
			content, err = os.ReadFile(files[0])
		}
		return cmp.Or(err, rig.Want(len(content) > 0, "the files are %q", files))
	})
	return content
}

// fill types over what the input holds.
func (b *browser) fill(selector, text string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`{ const input = document.querySelector(%q); input.focus(); input.select(); true }`, selector))
	b.do(chromedp.KeyEvent(cmp.Or(text, kb.Backspace)))
}

func (b *browser) enter(selector, text string) {
	b.t.Helper()
	b.fill(selector, text)
	b.do(chromedp.KeyEvent(kb.Enter))
}

func (b *browser) open(address string) {
	b.t.Helper()
	evaluate[string](b, fmt.Sprintf(`location.hash = %q`, address))
}

// awaitTrue waits for a condition in the page.
func (b *browser) awaitTrue(condition string) {
	b.t.Helper()
	rig.Await(b.t, condition, func() error { return rig.Want(evaluate[bool](b, "Boolean("+condition+")"), "it is false") })
}

func (b *browser) awaitNoDialog() {
	b.t.Helper()
	b.awaitTrue(`!document.querySelector('dialog')`)
}

// fitsAPhone checks that no cell or control is off a screen 390 px wide, and no name is cut short.
// With WEIR_TEST_SCREENSHOTS set, it also leaves pictures of the page in that directory: narrow and dark, and wide and light.
func (b *browser) fitsAPhone(name string) {
	b.t.Helper()
	look := func(width int64, theme string) {
		b.do(chromedp.EmulateViewport(width, 900))
		evaluate[string](b, fmt.Sprintf(`document.documentElement.dataset.theme = %q`, theme))
		if dir := os.Getenv("WEIR_TEST_SCREENSHOTS"); dir != "" {
			picture, err := inBrowser(b, chromedp.FullScreenshot(100))
			rig.Must(b.t, err)
			rig.Must(b.t, os.WriteFile(filepath.Join(dir, name+"-"+theme+".png"), picture, 0o600))
		}
	}
	look(390, "dark")
	outside := evaluate[string](b, `[...document.querySelectorAll('td, a, button, input, select, dd, .stat')]
		.filter(e => e.getBoundingClientRect().right > 390 || e.matches('.tenant') && e.scrollWidth > e.clientWidth).map(e => e.outerHTML).join('\n')`)
	rig.Check(b.t, rig.Want(outside == "", "on %s, these are off the screen:\n%s", name, outside))
	look(1280, "light")
}
