from carvejax.cli.main import main

raise SystemExit(main())
