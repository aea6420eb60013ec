package main

import "os"

type configCommand struct {
	Check configCheckCommand `cmd:"" help:"Check a configuration file, and print the settings that it gives."`
}

type configCheckCommand struct {
	File  string `arg:"" help:"A TOML file, such as /etc/roced/eth1.toml."`
	Quiet bool   `short:"q" help:"Print only what is wrong."`
}

func (c *configCheckCommand) Run() error {
	s, err := loadSettings(c.File, nil)
	if err != nil || c.Quiet {
		return err
	}
	return s.origins.Print(os.Stdout)
}
