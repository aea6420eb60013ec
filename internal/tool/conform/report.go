package conform

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
)

// captured is a frame as the sender's end of the wire would see it: a packet that the responder drops is there, and an
// answer that it withholds is not.
type captured struct {
	at time.Time
	packet
}

// Report prints each result as it comes, saves the capture of each failure, and keeps what JUnit needs.
type Report struct {
	Out io.Writer
	// Captures is a directory, which is made at the first failure.
	Captures string

	suite junitSuite
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Seconds string     `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Type    string `xml:"type,attr,omitempty"`
	Message string `xml:"message,attr"`
}

func (r *Report) addCase(name string, elapsed time.Duration) *junitCase {
	r.suite.Tests++
	r.suite.Cases = append(r.suite.Cases, junitCase{Name: name, Class: "conform", Seconds: fmt.Sprintf("%.3f", elapsed.Seconds())})
	return &r.suite.Cases[len(r.suite.Cases)-1]
}

// Add takes a case's result.
func (r *Report) Add(result Result) error {
	c := r.addCase(result.Case, result.Elapsed)
	switch {
	case result.Failure != nil:
		r.suite.Failures++
		c.Failure = &junitNote{result.Failure.Rule, result.Failure.String()}
		fmt.Fprintf(r.Out, "FAIL  %-17s %v\n", result.Case, result.Failure)
		path := filepath.Join(r.Captures, result.Case+".pcap")
		if err := saveCapture(path, result.frames); err != nil {
			return fmt.Errorf("save the capture (see --captures): %w", err)
		}
		c.Output = "[[ATTACHMENT|" + path + "]]" // as Jenkins and GitLab read it
		fmt.Fprintf(r.Out, "      %-17s capture: %s\n", "", path)
	case result.Skipped != "":
		r.suite.Skipped++
		c.Skipped = &junitNote{Message: result.Skipped}
		fmt.Fprintf(r.Out, "skip  %-17s %s\n", result.Case, result.Skipped)
	default:
		fmt.Fprintf(r.Out, "pass  %s\n", result.Case)
	}
	return nil
}

// Abort records why the run ended early, so that its JUnit file does not pass.
func (r *Report) Abort(cause error) {
	r.suite.Errors++
	r.addCase("run", 0).Error = &junitNote{Message: cause.Error()}
}

// Totals counts the cases so far.
func (r *Report) Totals() (passed, failed, skipped int) {
	s := &r.suite
	return s.Tests - s.Failures - s.Skipped - s.Errors, s.Failures, s.Skipped
}

// WriteJUnit writes the results as one suite.
func (r *Report) WriteJUnit(out io.Writer, name string) error {
	r.suite.Name = name
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: r.suite}, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s%s\n", xml.Header, text)
	return err
}

func saveCapture(path string, frames []captured) error {
	const snapLength = 1 << 16
	var file bytes.Buffer
	w := pcapgo.NewWriterNanos(&file)
	if err := w.WriteFileHeader(snapLength, layers.LinkTypeEthernet); err != nil {
		return err
	}
	for _, f := range frames {
		if err := w.WritePacket(gopacket.CaptureInfo{Timestamp: f.at, CaptureLength: len(f.data), Length: len(f.data)}, f.data); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o666)
}
